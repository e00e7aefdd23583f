apiVersion: v2
name: precedent
description: The stages and servers of precedent, with Kafka and the bucket elsewhere.
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
