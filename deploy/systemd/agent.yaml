# /etc/railwatch/agent.yaml. No setting is needed; docs/configuration.md lists them all.

# What every node of this kind should have, so that a part that is dead from the first start is noticed too.
#expect_gpus: 8
#expect_port_rate: 400    # of the compute ports

# Overrule a check: off, warning or critical.
#check: {port_congested: off}

#dcgm: localhost:5555
#compat: dcgm-exporter

# See docs/security.md.
#web_config_file: /etc/railwatch/web.yml
#bearer_token_file: /etc/railwatch/token
