# scripts/dist sets the variables. STAGE holds what goes into the archive of the same platform.
name: ttlbridge
arch: ${GOARCH}
version: ${DEB_VERSION}
version_schema: none
maintainer: ${DEB_MAINTAINER}
section: net
description: |
  Bridge from Redis key expiry to NATS messages
  At a key's deadline, its value is stored in JetStream on the subject mapped to its prefix.
recommends: [ca-certificates]
contents:
  - {src: "${STAGE}/ttlbridge", dst: /usr/bin/ttlbridge, expand: true, file_info: {mode: 0755}}
  - {src: "${STAGE}/completions/ttlbridge.bash", dst: /usr/share/bash-completion/completions/ttlbridge, expand: true}
  - {src: "${STAGE}/completions/ttlbridge.zsh", dst: /usr/share/zsh/vendor-completions/_ttlbridge, expand: true}
  - {src: "${STAGE}/completions/ttlbridge.fish", dst: /usr/share/fish/vendor_completions.d/ttlbridge.fish, expand: true}
  - {src: deploy/systemd/ttlbridge.service, dst: /usr/lib/systemd/system/ttlbridge.service, file_info: {mode: 0644}}
  - {src: deploy/systemd/ttlbridge-standby.service, dst: /usr/lib/systemd/system/ttlbridge-standby.service, file_info: {mode: 0644}}
  - {src: deploy/systemd/ttlbridge-standby.service.d/zz-address.conf, dst: /usr/lib/systemd/system/ttlbridge-standby.service.d/zz-address.conf, file_info: {mode: 0644}}
  - {src: deploy/systemd/ttlbridge-renew-standby.service, dst: /usr/lib/systemd/system/ttlbridge-renew-standby.service, file_info: {mode: 0644}}
  - {src: deploy/systemd/ttlbridge-restart, dst: /usr/sbin/ttlbridge-restart, file_info: {mode: 0755}}
  - {src: deploy/systemd/ttlbridge.env, dst: /etc/ttlbridge/ttlbridge.env, type: config|noreplace, file_info: {mode: 0600}}
scripts:
  postinstall: deploy/deb/postinst
  preremove: deploy/deb/prerm
  postremove: deploy/deb/postrm
