# SPDX-License-Identifier: MIT
"""A CSI driver for inline volumes, which gives each pod the socket of its namespace's tenant."""

NAME = "shmd.csi"
