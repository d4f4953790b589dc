"""The ways in: sockets and pipes between an agent and its tools."""
