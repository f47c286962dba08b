"""Threads, memory limits, Ray, progress output, temporary paths and plugin loading."""
