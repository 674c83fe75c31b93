"""What both services serve HTTP with: routes, limits, TLS, authentication and long polls."""
