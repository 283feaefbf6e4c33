# SPDX-License-Identifier: MIT
apiVersion: v2
name: shmd
description: Gives each namespace shared host and accelerator memory, through an inline volume
version: 0.2.0
appVersion: "0.2"
kubeVersion: ">= 1.25.0-0"
