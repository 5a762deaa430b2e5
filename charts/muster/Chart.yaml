apiVersion: v2
name: muster
description: "A Kubernetes gang scheduler: a job starts whole or not at all"
version: 0.1.0
appVersion: 0.1.0
keywords: [scheduler, gang-scheduling, gpu]
