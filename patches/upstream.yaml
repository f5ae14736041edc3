# The PostgreSQL release that the series is written against.
version: "18.6"
sha256: "555610c24d53e4316da5b7d3fc25c279d96856d5e0e23ee308c328c5fa881d9f"
url: https://ftp.postgresql.org/pub/source/v18.6/postgresql-18.6.tar.bz2
# The Debian suite whose source package postgresql-18 holds the same tarball.
debian_suite: forky
