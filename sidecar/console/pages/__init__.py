"""The web console.

site.py        a request's way: access, then a thread with a connection, then a page or an action
access.py      the token, the signed cookie and the CSRF token
visit.py       what a page is given, and what it gives back
rendering.py   templates, and the filters that they use
hostile.py     traffic as text that hides nothing, with the offending passage marked
policies.py, log.py, reviewing.py    the pages; charts.py and thresholds.py draw on them
"""
