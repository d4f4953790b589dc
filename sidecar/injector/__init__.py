"""Puts the sidecar into Pods.

`patch.inject` is the one pure function, from a Pod to the Pod with its sidecar. `webhook` serves
it to the API server and `manifests` applies it to files. `controller` gives each namespace what
its sidecars mount, and `memory` keeps the policies and modes that are stamped into them.
"""
