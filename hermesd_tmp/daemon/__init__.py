"""The long-running process: socket, timers, watcher, systemd and the journal."""
