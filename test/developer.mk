# Targets that build in a private directory and install the packages they lack. See CONTRIBUTING.md.

SCRIPT_GOALS = demo bench lint coverage dist deb test-versions test-debug
DEVELOPER_GOALS = $(SCRIPT_GOALS) test test-clients soak
.PHONY: $(DEVELOPER_GOALS)

$(SCRIPT_GOALS):
	@test/scripts/$@

test:
	@test/scripts/test

test-clients:
	@test/scripts/test clients

soak:
	@test/scripts/test soak
