"""What both long-running modes show to the outside: health, metrics and systemd's watchdog."""
