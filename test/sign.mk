TEST_PACKAGES += gnupg=gpg gpg-agent=gpg-agent
