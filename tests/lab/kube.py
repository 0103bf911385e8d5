"""A small Kubernetes client, independent of the one under test."""

import json
from urllib.parse import urlencode

import urllib3
import yaml

from tests.lab.polling import eventually

_BUILT_IN_GROUPS = (
    "v1",
    "discovery.k8s.io/v1",
    "networking.k8s.io/v1",
    "coordination.k8s.io/v1",
    "rbac.authorization.k8s.io/v1",
    "apiextensions.k8s.io/v1",
    "apps/v1",
)
_APPLY = "application/apply-patch+yaml"
_AS_LAB = "?fieldManager=lab&force=true"


class ApiError(AssertionError):
    """A failed request. `status` is 0 if there was no reply."""

    def __init__(self, status, message):
        super().__init__(f"{status}: {message}")
        self.status = status


class Kube:
    """Objects are dicts. A kind is "Pod", or "gateway.networking.k8s.io/v1/Gateway"."""

    def __init__(self, url, ca_file, token, directory):
        self.url, self.ca_file, self.token, self._directory = url, ca_file, token, directory
        self._pool = urllib3.PoolManager(ca_certs=str(ca_file), timeout=30, maxsize=8)
        self._resources = {}

    def request(self, method, path, body=None, content_type="application/json"):
        headers = {"Content-Type": content_type}
        if self.token:
            headers["Authorization"] = f"Bearer {self.token}"
        try:
            reply = self._pool.request(
                method,
                self.url + path,
                body=None if body is None else json.dumps(body, ensure_ascii=False).encode(),
                headers=headers,
                retries=urllib3.Retry(1, allowed_methods=None),  # a restart leaves dead connections
            )
        except urllib3.exceptions.HTTPError as error:
            raise ApiError(0, f"{method} {path}: {error}") from error
        if reply.status >= 300:
            raise ApiError(reply.status, f"{method} {path}: {reply.data.decode()}")
        is_json = reply.headers.get("Content-Type") == "application/json"
        return reply.json() if is_json else reply.data.decode()

    def apply(self, *objects):
        """Create or replace objects (dicts or YAML) with their status. Returns the last."""
        result = None
        for given in objects:
            for document in yaml.safe_load_all(given) if isinstance(given, str) else [given]:
                if document:
                    result = self._apply(document)
        return result

    def _apply(self, document):
        kind = f"{document['apiVersion']}/{document['kind']}"
        name, namespace = document["metadata"]["name"], document["metadata"].get("namespace")
        path = self._path(kind, name, namespace or "default")
        body = {key: value for key, value in document.items() if key != "status"}
        try:
            result = self.request("PATCH", path + _AS_LAB, body, _APPLY)
        except ApiError as error:
            if error.status != 404 or not namespace:
                raise
            self._apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
            result = self.request("PATCH", path + _AS_LAB, body, _APPLY)
        if document["kind"] == "CustomResourceDefinition":
            spec = document["spec"]
            version = next(version["name"] for version in spec["versions"] if version["served"])
            served = f"{spec['group']}/{version}/{spec['names']['kind']}"
            eventually(lambda: self.list(served) is not None)
        elif "status" in document:
            body = {key: document[key] for key in ("apiVersion", "kind", "status")}
            body["metadata"] = {"name": name}
            result = self.request("PATCH", f"{path}/status{_AS_LAB}", body, _APPLY)
        return result

    def get(self, kind, name, namespace="default"):
        """The object, or None."""
        try:
            return self.request("GET", self._path(kind, name, namespace))
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def list(self, kind, namespace=None, **selectors):
        path = self._path(kind, None, namespace)
        return self.request("GET", f"{path}?{urlencode(selectors)}")["items"]

    def patch(self, kind, name, changes, namespace="default", *, subresource=""):
        path = self._path(kind, name, namespace) + (subresource and f"/{subresource}")
        return self.request("PATCH", path, changes, "application/merge-patch+json")

    def patch_status(self, kind, name, status, namespace="default"):
        return self.patch(kind, name, {"status": status}, namespace, subresource="status")

    def delete(self, kind, name, namespace="default", *, grace=0):
        """With no kubelet, a Pod that is given `grace` seconds stays terminating."""
        return self.request(
            "DELETE", self._path(kind, name, namespace), {"gracePeriodSeconds": grace}
        )

    def as_account(self, name, namespace="default", *, rules=None):
        """A client for a service account, created if need be, and given `rules` cluster-wide."""
        account = {"name": name, "namespace": namespace}
        if not self.get("ServiceAccount", name, namespace):
            self.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account})
        if rules is not None:
            self._grant(account, rules)
        path = self._path("ServiceAccount", name, namespace) + "/token"
        token = self.request("POST", path, {"spec": {"expirationSeconds": 86400}})
        return Kube(self.url, self.ca_file, token["status"]["token"], self._directory)

    def _grant(self, account, rules):
        group, role = "rbac.authorization.k8s.io", "lab-{namespace}-{name}".format(**account)
        head = {"apiVersion": f"{group}/v1", "metadata": {"name": role}}
        self.apply(
            {**head, "kind": "ClusterRole", "rules": rules},
            {
                **head,
                "kind": "ClusterRoleBinding",
                "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": role},
                "subjects": [{"kind": "ServiceAccount", **account}],
            },
        )

    def kubeconfig(self, *, server=None, namespace="default"):
        """Write a kubeconfig file for this client. `server` is another URL, such as a proxy's."""
        cluster = {"server": server or self.url, "certificate-authority": str(self.ca_file)}
        context = {"cluster": "lab", "user": "lab", "namespace": namespace}
        document = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "lab", "user": {"token": self.token}}],
            "contexts": [{"name": "lab", "context": context}],
        }
        number = len(list(self._directory.glob("kubeconfig-*"))) + 1
        path = self._directory / f"kubeconfig-{number}"
        path.touch(mode=0o600)
        path.write_text(yaml.safe_dump(document))
        return path

    def _path(self, kind, name, namespace):
        if kind not in self._resources:
            self._resources[kind] = self._discover(kind)
        base, resource = self._resources[kind]
        scope = f"/namespaces/{namespace}" if namespace and resource["namespaced"] else ""
        return f"{base}{scope}/{resource['name']}" + (f"/{name}" if name else "")

    def _discover(self, kind):
        api_version, _, bare_kind = kind.rpartition("/")
        for group in [api_version] if api_version else _BUILT_IN_GROUPS:
            base = "/api/v1" if group == "v1" else f"/apis/{group}"
            for resource in self.request("GET", base)["resources"]:
                if resource["kind"] == bare_kind and "/" not in resource["name"]:
                    return base, resource
        raise ApiError(404, f"no kind {kind}; name a custom one as group/version/Kind")
