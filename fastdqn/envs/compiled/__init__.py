"""Ordinary Gymnasium classes, compiled to machine code. See docs/compiler.md."""
