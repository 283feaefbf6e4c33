# SPDX-License-Identifier: MIT
"""Runs the workers in turns, and reports. bench/run.sh builds them and starts this."""
