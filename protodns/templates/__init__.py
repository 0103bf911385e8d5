"""An interpreter for Go's text/template, with external-dns's functions and a fixed budget.

`template.Template` is the way in. Its data is JSON, so a template can call no Python code.
"""
