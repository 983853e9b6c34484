"""Plumbing that every part uses: errors, files, settings, threads, progress."""
