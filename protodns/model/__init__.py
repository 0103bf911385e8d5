"""The record model: names, values, records, problems. Everything here is a frozen value."""
