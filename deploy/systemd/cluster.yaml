# /etc/railwatch/cluster.yaml. docs/configuration.md lists every setting.

# Name your nodes here, such as gpu[001-128].
agents: localhost

# Beside Slurm: drained nodes do not page, and busy ones are not placed on.
#slurm: true

# Scanning needs the drop-in scan.conf.
#scan: auto

# See docs/security.md.
#web_config_file: /etc/railwatch/web.yml
#bearer_token_file: /etc/railwatch/token
#client_config_file: /etc/railwatch/client.yml
