"""The policy for names that several clusters share. docs/shared-names.md describes it."""
