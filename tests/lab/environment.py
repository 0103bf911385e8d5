"""Keep the developer's credentials, clusters and proxies away from all that the lab runs."""

import os
import signal

_FOREIGN_PREFIXES = (
    "AWS_",
    "AZURE_",
    "BOTO_",
    "CF_API_",
    "CLOUDFLARE_",
    "CLOUDSDK_",
    "ETCD_",
    "ETCDCTL_",
    "GCE_",
    "GCLOUD_",
    "GOOGLE_",
    "HELM_",
    "IDENTITY_",
    "KUBE",
    "MSAL_",
    "MSI_",
    "NOTIFY_SOCKET",
    "PROTODNS_",
)
_NOWHERE = "/nonexistent"


def scrub():
    for name in list(os.environ):
        if name.startswith(_FOREIGN_PREFIXES) or name.lower().endswith("_proxy"):
            del os.environ[name]
    # Tests start hundreds of processes, and each would compile all that it imports.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    # A shell's background job ignores SIGINT, and its children would too. A handler that does
    # nothing is the same to this process, but is not inherited.
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, lambda *_: None)
    os.environ.update(
        AWS_ACCESS_KEY_ID="lab",
        AWS_SECRET_ACCESS_KEY="lab-secret-access-key",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        BOTO_CONFIG=os.devnull,
        CLOUDSDK_CONFIG=f"{_NOWHERE}/gcloud",
        NO_GCE_CHECK="true",
        KUBECONFIG=f"{_NOWHERE}/kubeconfig",
    )
