#!/bin/sh
# Downloads the protodns bundle, verifies it, and installs the agent.
set -eu
# Any user can read a program's arguments, so curl gets the URL on its standard input.
curl_config=@sh:curl_config@
sha256=@sh:sha256@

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
[ -e /etc/protodns/ca.crt ] || ln -sf @sh:ca@ /etc/protodns/ca.crt
sh protodns-bundle/install.sh
