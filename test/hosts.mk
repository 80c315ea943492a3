TEST_PACKAGES += ntfs-3g=/usr/bin/lowntfs-3g
