# SPDX-License-Identifier: MIT
# These link the shared library, so they can use nothing but its public interface.
noinst_PROGRAMS += client/examples/producer client/examples/consumer
client_examples_producer_LDADD = client/libshmclient.la
client_examples_consumer_LDADD = client/libshmclient.la
noinst_PROGRAMS += client/examples/overrun
client_examples_overrun_LDADD = client/libshmclient.la
EXTRA_DIST += client/examples/demo.sh
