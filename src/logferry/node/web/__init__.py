"""The status page, `/metrics` and `/healthz`. It is imported only by a node that serves them.

Start at `site.py`; `devices.py` decides what each device's state is, and `advice.py` what to do about it.
"""

from logferry.lake import missing_extra

try:
    import jinja2  # noqa: F401
    import prometheus_client  # noqa: F401
except ImportError as error:
    raise missing_extra(str(error.name), "http") from error
