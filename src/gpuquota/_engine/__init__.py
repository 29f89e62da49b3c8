"""Who may start or grow, and why. Objects and the time go in; decisions come out."""
