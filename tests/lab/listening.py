"""An agent or a controller, with its health and metrics pages."""

import urllib3

from tests.lab.network import free_port


class Pages:
    def __init__(self, listen):
        self._listen = listen

    def page(self, path):
        """With no answer it fails as an assertion does, which `eventually` retries."""
        try:
            return urllib3.request("GET", f"http://{self._listen}{path}", retries=False, timeout=10)
        except urllib3.exceptions.HTTPError as error:
            raise AssertionError(str(error)) from error

    def metric(self, name, *labels):
        """The sum of the series of a metric whose labels hold all those texts."""
        series = (line.rpartition(" ") for line in self.page("/metrics").data.decode().splitlines())
        return sum(
            float(value)
            for key, _, value in series
            if key.partition("{")[0] == f"protodns_{name}" and all(text in key for text in labels)
        )


class ListeningDaemon(Pages):
    def __init__(self, lab, *arguments, env=None):
        super().__init__(f"127.0.0.1:{free_port()}")
        self.process = lab.daemon(*arguments, "--listen", self._listen, env=env)
