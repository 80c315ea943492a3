TEST_PACKAGES += openssh-server=/usr/sbin/sshd
