"""YAML to validated, compiled values with source positions."""
