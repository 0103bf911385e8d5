# The controller is an add-on. Name your image, and upload it from a checkout of protodns:
#   helm template protodns controller/chart --namespace kube-system --no-hooks --set image.repository=IMAGE --set replicas=1 --set-json 'config={"cluster": "c1.example.com", "bootstrap": {"api": {"publish": false, "caFile": "ca.crt", "localHealthUrl": "http://127.0.0.1:3990/readyz", "kopsController": true}, "families": ["ipv4"], "ttl": 10, "etcd": []}, "providers": [{"type": "route53", "zones": ["*/Z0123456789"]}], "controller": {}, "agent": {"listen": ":7954"}}' | aws s3 cp - s3://state/c1.example.com/addons/protodns.yaml
# Then give this file to `kops replace -f`, and run `kops update cluster --yes`.
# It holds no join secret: kops admits hosts by their IAM roles.
apiVersion: kops.k8s.io/v1alpha2
kind: Cluster
metadata:
  name: c1.example.com
spec:
  api:
    loadBalancer:
      class: Network
      type: Public
      useForInternalApi: true
  cloudProvider: aws
  configBase: s3://state/c1.example.com
  dnsZone: Z0123456789
  nonMasqueradeCIDR: 100.64.0.0/10
  subnets:
  - name: us-east-1a
    type: Public
    zone: us-east-1a
  topology:
    dns:
      type: Public
  fileAssets:
  - name: protodns-config
    path: /etc/protodns/config.yaml
    roles:
    - ControlPlane
    content: |
      cluster: c1.example.com
      bootstrap:
        api:
          publish: false
          caFile: ca.crt
          localHealthUrl: http://127.0.0.1:3990/readyz
          kopsController: true
        families:
        - ipv4
        ttl: 10
        etcd: []
      providers:
      - type: route53
        zones:
        - '*/Z0123456789'
      controller: {}
      agent:
        listen: :7954
  - name: protodns-install
    path: /etc/protodns/install-agent.sh
    roles:
    - ControlPlane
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
      [ -e /etc/protodns/ca.crt ] || ln -sf /srv/kubernetes/ca.crt /etc/protodns/ca.crt
      sh protodns-bundle/install.sh
  hooks:
  - name: protodns-install.service
    roles:
    - ControlPlane
    useRawManifest: true
    manifest: |
      [Unit]
      Description=Install the protodns agent
      Wants=network-online.target
      After=network-online.target
      ConditionPathExists=!/etc/systemd/system/protodns-agent.service
      StartLimitIntervalSec=0

      [Service]
      Type=oneshot
      RemainAfterExit=yes
      ExecStart=/bin/sh /etc/protodns/install-agent.sh
      # nodeup does not see a hook fail.
      Restart=on-failure
      RestartSec=60
  addons:
  - manifest: s3://state/c1.example.com/addons/protodns.yaml
  externalDns:
    provider: none
  masterKubelet:
    shutdownGracePeriod: '0s'
    shutdownGracePeriodCriticalPods: '0s'
  additionalPolicies:
    master: |-
      [
        {
          "Effect": "Allow",
          "Action": [
            "route53:ChangeResourceRecordSets",
            "route53:ListResourceRecordSets"
          ],
          "Resource": [
            "arn:aws:route53:::hostedzone/Z0123456789"
          ]
        },
        {
          "Effect": "Allow",
          "Action": [
            "route53:ListHostedZones"
          ],
          "Resource": [
            "*"
          ]
        }
      ]
---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata:
  name: control-plane-us-east-1a
  labels:
    kops.k8s.io/cluster: c1.example.com
spec:
  role: Master
  minSize: 1
  maxSize: 1
