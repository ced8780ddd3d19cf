"""Our own implementation of the design of PMLS (Bösen): a stale-synchronous parameter server.

It shares no code with that project.
"""
