"""The whole story on real sockets: a tool server, a scripted agent and the proxy."""
