TEST_PACKAGES += ntfs-3g=/usr/bin/lowntfs-3g exfat-fuse=/usr/sbin/mount.exfat-fuse exfatprogs=/usr/sbin/mkfs.exfat
