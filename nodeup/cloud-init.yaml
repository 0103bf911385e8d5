#cloud-config
# For every control-plane host, on an image with kubeadm 1.31 or later, and curl.
# It holds no join secret. Each host waits for two files, which your image or secret store
# delivers, or which you add to write_files. Deliver the provider's keys before them.
#   /etc/protodns/join-token        from: kubeadm token generate
#   /etc/protodns/certificate-key   from: kubeadm certs certificate-key
# They admit hosts for two hours after the founding, and after each run of this on a member:
#   sh /etc/protodns/bootstrap.sh invite
runcmd:
- - sh
  - /etc/protodns/bootstrap.sh
write_files:
- path: /etc/protodns/config.yaml
  permissions: '0600'
  content: |
    cluster: c1.example.com
    providers:
    - type: route53
      zones:
      - example.com
    bootstrap:
      ttl: 10
      etcd: []
      api:
        port: 6443
        caFile: ca.crt
    agent:
      listen: :7954
- path: /etc/protodns/install-agent.sh
  permissions: '0600'
  content: |
    #!/bin/sh
    # Downloads the protodns bundle, verifies it, and installs the agent.
    set -eu
    # Any user can read a program's arguments, so curl gets the URL on its standard input.
    curl_config='url = "https://files.example.com/protodns.tar.gz"'
    sha256=0000000000000000000000000000000000000000000000000000000000000000

    work=$(mktemp -d -p /var/tmp)
    trap 'rm -rf "$work"' EXIT
    cd "$work"

    # A host is of no use without its agent, so only a file that stays wrong ends the attempts.
    pause=1 wrong=0
    while :; do
        if printf '%s\n' "$curl_config" |
            curl --config - --fail --silent --show-error --location --globoff --connect-timeout 10 \
                --speed-limit 1000 --speed-time 30 --max-time 900 --output bundle.tar.gz; then
            if echo "$sha256  bundle.tar.gz" | sha256sum --check --status; then break; fi
            wrong=$((wrong + 1))
            if [ "$wrong" = 3 ]; then
                echo "error: the bundle's SHA-256 is not $sha256; correct --bundle or --sha256" >&2
                exit 1
            fi
        fi
        echo "protodns: the bundle did not arrive whole; trying again in $pause s" >&2
        sleep "$pause"
        [ "$pause" -gt 30 ] || pause=$((pause * 2))
    done

    tar -xzmf bundle.tar.gz
    # By this link the config says ca.crt, as it does in the controller's pods.
    [ -e /etc/protodns/ca.crt ] || ln -sf /etc/kubernetes/pki/ca.crt /etc/protodns/ca.crt
    sh protodns-bundle/install.sh
- path: /etc/kubernetes/kubeadm.yaml
  permissions: '0600'
  content: |
    apiVersion: kubeadm.k8s.io/v1beta4
    kind: ClusterConfiguration
    controlPlaneEndpoint: "api.internal.c1.example.com:6443"
    apiServer:
      # The controller reaches its own host's API server on 127.0.0.1.
      certSANs: ["api.internal.c1.example.com", "api.c1.example.com", 127.0.0.1]
- path: /etc/protodns/bootstrap.sh
  permissions: '0600'
  content: |
    #!/bin/sh
    # Installs the agent, and then founds the cluster or joins it.
    # On a member, `bootstrap.sh invite` makes the join secrets valid for two more hours.
    set -eu
    PATH=$PATH:/opt/bin
    endpoint=api.internal.c1.example.com:6443
    port=6443

    for file in /etc/protodns/join-token /etc/protodns/certificate-key; do
        [ -s "$file" ] || echo "protodns: waiting for $file" >&2
        until [ -s "$file" ]; do sleep 1; done
    done
    token=$(tr -d '[:space:]' </etc/protodns/join-token)
    key=$(tr -d '[:space:]' </etc/protodns/certificate-key)

    # kubeadm gets the secrets in a file, which keeps them out of the list of processes.
    config=$(mktemp -p /run)
    trap 'rm -f "$config"' EXIT

    write_init_config() {
        cat <<END
    apiVersion: kubeadm.k8s.io/v1beta4
    kind: InitConfiguration
    bootstrapTokens: [{token: "$token", ttl: 2h}]
    certificateKey: "$key"
    localAPIEndpoint: {bindPort: $port}
    ---
    END
        # Without a version, kubeadm would ask the internet for the newest.
        grep -q '^kubernetesVersion:' /etc/kubernetes/kubeadm.yaml ||
            echo "kubernetesVersion: $(kubeadm version --output short)"
        cat /etc/kubernetes/kubeadm.yaml
    } >"$config"

    # The CA does not exist when this file is written, so the token vouches for it.
    write_join_config() {
        cat <<END
    apiVersion: kubeadm.k8s.io/v1beta4
    kind: JoinConfiguration
    discovery:
      bootstrapToken: {apiServerEndpoint: "$endpoint", token: "$token", unsafeSkipCAVerification: true}
    controlPlane:
      certificateKey: "$key"
      localAPIEndpoint: {bindPort: $port}
    END
    } >"$config"

    if [ "${1:-}" = invite ]; then
        write_init_config
        kubeadm init phase upload-certs --config "$config" --upload-certs --skip-certificate-key-print
        kubeadm init phase bootstrap-token --config "$config" --skip-token-print
        exit
    fi
    if [ -e /etc/kubernetes/kubelet.conf ]; then
        echo "error: kubeadm has already run on this host; replace the host, or run: kubeadm reset" >&2
        exit 1
    fi

    sh /etc/protodns/install-agent.sh
    role=$(protodns role)
    if [ "$role" = init ]; then
        write_init_config
        kubeadm init --config "$config" --upload-certs --skip-token-print --skip-certificate-key-print
    else
        # The founder may not have finished, and etcd takes one new member at a time.
        write_join_config
        until kubeadm join --config "$config"; do
            echo "protodns: trying again; if the secrets have expired, run on a member: sh $0 invite" >&2
            kubeadm reset --force
            sleep 5
        done
    fi
