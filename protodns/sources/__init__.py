"""From Kubernetes objects to desired records.

`source_index.SourceIndex` is the way in. Each module of `kinds` declares one source, and `catalog`
collects them. A kind's reader gives `HostSpec`s, and `reading` makes records of them.
"""
