"""BIND, taking dynamic updates and serving transfers to holders of a TSIG key."""

from tests.lab.primary import Primary, zone_text
from tests.lab.programs import program


class Bind(Primary):
    """Each of `views` has its own key and copy of every zone. Unsigned queries see the last.

    `options` and `zone_options` are more named.conf text.
    """

    def __init__(self, *arguments, options="", zone_options="", **more):
        self._more, self._more_in_zone = options, zone_options
        super().__init__(*arguments, **more)

    def configure(self):
        config = self.directory / "named.conf"
        views = [self._view(view, self._more_in_zone) for view in self.views]
        config.write_text(self._options(self._more) + "".join(views))
        return [program("named"), "-g", "-n", "1", "-c", config]

    def _options(self, more):
        v4, v6 = ("none", self.address) if ":" in self.address else (self.address, "none")
        includes = "".join(f'include "{path}";\n' for path in self.key_files.values())
        return f"""{includes}
controls {{}};
options {{
    directory "{self.directory}";
    listen-on port {self.port} {{ {v4}; }};
    listen-on-v6 port {self.port} {{ {v6}; }};
    recursion no; dnssec-validation no; notify no; pid-file none; session-keyfile none;
    max-ixfr-ratio unlimited;
    {more}
}};
"""

    def _view(self, view, more):
        key = f'key "{view}-key";'
        clients = "any;" if view == self.views[-1] else key
        text = f'view "{view}" {{\n    match-clients {{ {clients} }};\n'
        for zone, records in self.zones.items():
            file = self.directory / f"{view}-{zone.rstrip('.')}.zone"
            file.write_text(zone_text(records))
            text += (
                f'    zone "{zone}" {{ type primary; file "{file}"; '
                f"allow-update {{ {key} }}; allow-transfer {{ {key} }}; {more} }};\n"
            )
        return text + "};\n"
