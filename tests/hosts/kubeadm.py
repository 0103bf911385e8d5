"""kubeadm's phases, and a stand-in for the kubelet that runs their static pods as units."""

import shutil

import yaml

_SHARED = ("ca.*", "sa.*", "front-proxy-ca.*", "etcd/ca.*")
_NOT_IN_ETCD_3_4 = ("--feature-gates", "--watch-progress-notify-interval")


def write_manifests(host, config, *phases, founder=None):
    """A joining host first gets the founder's authorities, as `kubeadm join` fetches them."""
    if founder:
        source, target = (h.path("/etc/kubernetes/pki") for h in (founder, host))
        (target / "etcd").mkdir(parents=True, exist_ok=True)
        for file in (file for pattern in _SHARED for file in source.glob(pattern)):
            shutil.copy(file, target / file.relative_to(source))
    # Without a version kubeadm asks the internet for one. RSA keys are slow to make.
    version = host.sh("/usr/bin/kubeadm version --output short")
    more = {"kubernetesVersion": version, "encryptionAlgorithm": "ECDSA-P256"}
    host.write("/root/kubeadm.yaml", yaml.safe_dump(config | more))
    for phase in ("certs all", "kubeconfig all", *phases, "control-plane apiserver"):
        host.sh(f"/usr/bin/kubeadm init phase {phase} --config kubeadm.yaml")


def run_static_pod(host, name, *flags):
    pod = yaml.safe_load(host.path(f"/etc/kubernetes/manifests/{name}.yaml").read_text())
    command = pod["spec"]["containers"][0]["command"]
    if name == "etcd":
        command = [word for word in command if not word.startswith(_NOT_IN_ETCD_3_4)]
    host.write(
        f"/etc/systemd/system/pod-{name}.service",
        "[Unit]\nAfter=kubelet.service\nStartLimitIntervalSec=0\n"
        f"[Service]\nExecStart=/usr/bin/{' '.join([*command, *flags])}\n"
        "Restart=always\nRestartSec=2\nTimeoutStopSec=3\n"
        "[Install]\nWantedBy=multi-user.target\n",
    )
    host.sh(f"systemctl enable --now pod-{name}")


def add_kubelet(host):
    """A unit that does nothing, but is ordered as the kubelet is."""
    host.write(
        "/etc/systemd/system/kubelet.service",
        "[Service]\nExecStart=/bin/sleep infinity\n[Install]\nWantedBy=multi-user.target\n",
    )
    host.sh("systemctl enable kubelet")
