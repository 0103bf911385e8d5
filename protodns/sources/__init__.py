"""From Kubernetes objects to desired records.

`index.source_index.SourceIndex` is the way in. Each module of `kinds` declares one source, and
`catalog` collects them. `index` imports `kinds`, and both import the other modules here.
"""
