# SPDX-License-Identifier: MIT
"""The commands that the chart's containers and probes run."""

import argparse
import logging
import os
import sys
from pathlib import Path

from . import driver, metrics
from .cluster import Cluster
from .tenants import Tenants


def main() -> int:
    parser = argparse.ArgumentParser(prog="python3 -m shmd_csi")
    commands = parser.add_subparsers(dest="command", required=True)
    serve = commands.add_parser("driver", help="answer the kubelet")
    serve.add_argument("--node", required=True, help="this node's name")
    serve.add_argument("--tenants", default="{}", help='the chart\'s value "tenants", as JSON')
    serve.add_argument("--folder", type=Path, required=True, help="shmd's tenants, writable")
    serve.add_argument("--account", type=Path, required=True, help="has token and ca.crt")
    serve.add_argument("--period", type=float, default=120, help="seconds between clean-ups")
    serve.add_argument("--metrics", type=Path, help="a socket to make for the metrics' server")
    probe = commands.add_parser("probe", help="succeed if the kubelet has registered the driver")
    for command in serve, probe:
        command.add_argument("--kubelet", type=Path, default="/var/lib/kubelet", help="its folder")
    scrape = commands.add_parser("metrics", help="serve /metrics for Prometheus")
    scrape.add_argument("--address", required=True)
    scrape.add_argument("--port", type=int, required=True)
    scrape.add_argument("--source", type=Path, required=True, help="the driver's --metrics")
    arguments = parser.parse_args()

    logging.basicConfig(level=logging.INFO, format="%(message)s")
    if arguments.command == "probe":
        return 0 if driver.is_registered(arguments.kubelet) else 1
    if arguments.command == "driver":
        # Whoever can connect to the driver can name any namespace.
        os.umask(0o077)
        if arguments.metrics:
            metrics.start_source(arguments.metrics)
        tenants = Tenants(arguments.tenants, arguments.folder, Cluster(arguments.account))
        driver.serve(arguments.kubelet, arguments.node, tenants, arguments.period)
    else:
        metrics.serve(arguments.address, arguments.port, arguments.source)
    return 0


sys.exit(main())
