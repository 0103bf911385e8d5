# Merge the first document into `kops edit cluster`, and the second into each control-plane
# InstanceGroup. Replace the names, BUNDLE_URL and BUNDLE_SHA256 (`make bundle` writes the sum).
# The hosts' role needs the IAM policy that `protodns doctor` prints.
apiVersion: kops.k8s.io/v1alpha2
kind: Cluster
metadata:
  name: c1.example.com
spec:
  # kops' dns-controller would overwrite the API names. Install the Helm chart in its place.
  externalDns:
    provider: none
  fileAssets:
    - name: protodns-config
      path: /etc/protodns/config.yaml
      roles: [ControlPlane]
      content: |
        cluster: c1.example.com
        providers:
          - {type: route53, zones: [example.com]}
        bootstrap:
          etcd:
            - {name: main, members: [a, b, c]}
            - {name: events, members: [a, b, c]}
          api:
            caFile: ca.crt
            localHealthUrl: http://127.0.0.1:3990/readyz
  hooks:
    - name: protodns-install.service
      roles: [ControlPlane]
      useRawManifest: true
      manifest: |
        [Unit]
        Description=Install the protodns agent
        Wants=network-online.target
        After=network-online.target
        Before=kubelet.service
        ConditionPathExists=!/etc/systemd/system/protodns-agent.service

        [Service]
        Type=oneshot
        RemainAfterExit=yes
        TimeoutStartSec=600
        PrivateTmp=yes
        WorkingDirectory=/var/tmp
        ExecStart=/usr/bin/env ln -sf /srv/kubernetes/ca.crt /etc/protodns/ca.crt
        ExecStart=/bin/sh -c 'curl -fsSL --retry 5 -o bundle.tar.gz "BUNDLE_URL"'
        ExecStart=/bin/sh -c 'echo "BUNDLE_SHA256  bundle.tar.gz" | sha256sum --check'
        ExecStart=/bin/sh -c 'tar -xzmf bundle.tar.gz && sh protodns-bundle/install.sh'
---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata:
  name: control-plane-a
spec:
  fileAssets:
    - name: protodns-member
      path: /etc/protodns/agent.env
      content: |
        PROTODNS_MEMBER=a
