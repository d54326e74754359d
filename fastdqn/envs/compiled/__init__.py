"""Ordinary Gymnasium classes, compiled to machine code. See docs/architecture.md."""
