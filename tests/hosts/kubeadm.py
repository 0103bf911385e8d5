"""kubeadm's API server on a host with no kubelet: its static pod's command, as a unit."""

import shutil

import yaml

_SHARED = (
    "ca.*",
    "sa.*",
    "front-proxy-ca.*",
)


def write_manifests(host, config, founder=None):
    """A joining host first gets the founder's authorities, as `kubeadm join` fetches them."""
    if founder:
        source, target = (h.path("/etc/kubernetes/pki") for h in (founder, host))
        target.mkdir(parents=True, exist_ok=True)
        for file in (file for pattern in _SHARED for file in source.glob(pattern)):
            shutil.copy(file, target / file.relative_to(source))
    # Without a version kubeadm asks the internet for one. RSA keys are slow to make.
    version = host.sh("/usr/bin/kubeadm version --output short")
    more = {"kubernetesVersion": version, "encryptionAlgorithm": "ECDSA-P256"}
    host.write("/root/kubeadm.yaml", yaml.safe_dump(config | more))
    for phase in ("certs all", "kubeconfig all", "control-plane apiserver"):
        host.sh(f"/usr/bin/kubeadm init phase {phase} --config kubeadm.yaml")


def run_static_pod(host, name):
    pod = yaml.safe_load(host.path(f"/etc/kubernetes/manifests/{name}.yaml").read_text())
    command = pod["spec"]["containers"][0]["command"]
    host.write(
        f"/etc/systemd/system/pod-{name}.service",
        "[Unit]\nStartLimitIntervalSec=0\n"
        f"[Service]\nExecStart=/usr/bin/{' '.join(command)}\n"
        "Restart=always\nRestartSec=2\nTimeoutStopSec=3\n"
        "[Install]\nWantedBy=multi-user.target\n",
    )
    host.sh(f"systemctl enable --now pod-{name}")
