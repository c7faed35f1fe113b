"""Schedules: each turns a kernel into loops over vectors."""

from shapewright.compiler.schedules.routines import schedule

__all__ = ["schedule"]
