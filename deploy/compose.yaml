# The three topologies, from the configurations in this folder. Start one at a time:
#
#   docker compose --profile single up      redis://127.0.0.1:6379
#   docker compose --profile sentinel up    redis+sentinel://127.0.0.1:26379,127.0.0.1:26380,127.0.0.1:26381/larder
#   docker compose --profile cluster up     redis+cluster://127.0.0.1:7001,127.0.0.1:7002,127.0.0.1:7003
#
# This file passes `docker compose config`, but has not been run under a Docker engine.
#
# Sentinel and Cluster tell clients which addresses to dial, so the containers use the host's
# network and listen on its loopback. Docker Desktop needs host networking switched on.
name: larder

# A server's command is its port and then its files. They are copied into its volume on the first
# start only, because Sentinel rewrites them at a failover.
x-server: &server
  image: redis:8
  network_mode: host
  volumes:
    - .:/deploy:ro
    - /data
  entrypoint:
    - sh
    - -c
    - |
      [ -f redis.conf ] || (cd /deploy && cat "$$@" && echo "port $$0") > redis.conf
      [ "$$1" = sentinel.conf ] && mode=--sentinel
      exec redis-server /data/redis.conf $$mode

services:
  primary:
    <<: *server
    profiles: [single, sentinel]
    command: ["6379", redis.conf]

  replica1:
    <<: *server
    profiles: [sentinel]
    command: ["6380", redis.conf, replica.conf]
  replica2:
    <<: *server
    profiles: [sentinel]
    command: ["6381", redis.conf, replica.conf]
  replica3:
    <<: *server
    profiles: [sentinel]
    command: ["6382", redis.conf, replica.conf]
  sentinel1:
    <<: *server
    profiles: [sentinel]
    command: ["26379", sentinel.conf]
  sentinel2:
    <<: *server
    profiles: [sentinel]
    command: ["26380", sentinel.conf]
  sentinel3:
    <<: *server
    profiles: [sentinel]
    command: ["26381", sentinel.conf]

  node1:
    <<: *server
    profiles: [cluster]
    command: ["7001", redis.conf, cluster.conf]
  node2:
    <<: *server
    profiles: [cluster]
    command: ["7002", redis.conf, cluster.conf]
  node3:
    <<: *server
    profiles: [cluster]
    command: ["7003", redis.conf, cluster.conf]
  node4:
    <<: *server
    profiles: [cluster]
    command: ["7004", redis.conf, cluster.conf]
  node5:
    <<: *server
    profiles: [cluster]
    command: ["7005", redis.conf, cluster.conf]
  node6:
    <<: *server
    profiles: [cluster]
    command: ["7006", redis.conf, cluster.conf]

  # Joins the six nodes, unless they are joined already, and exits.
  join:
    image: redis:8
    network_mode: host
    profiles: [cluster]
    depends_on: [node1, node2, node3, node4, node5, node6]
    entrypoint:
      - sh
      - -c
      - |
        for port in 7001 7002 7003 7004 7005 7006; do
          until redis-cli -p $$port ping; do sleep 1; done
          nodes="$$nodes 127.0.0.1:$$port"
        done
        redis-cli -p 7001 cluster info | grep -q cluster_known_nodes:6 ||
          redis-cli --cluster create $$nodes --cluster-replicas 1 --cluster-yes
