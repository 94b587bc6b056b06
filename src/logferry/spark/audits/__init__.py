"""An audit: plan, then read segments, verify entries and resolve logs.

Start at `driver.py`; `pipeline.py` has the Spark jobs.
"""
