-- Makes the archive's database and its two roles. Run it once, as a superuser, with psql 15 or newer and the two
-- passwords in the environment. The first worker makes the tables.
\set ON_ERROR_STOP on
\getenv writer_password ARCHIVE_PASSWORD
\getenv reader_password ARCHIVE_READER_PASSWORD

CREATE ROLE damstream LOGIN PASSWORD :'writer_password';
CREATE ROLE reader LOGIN PASSWORD :'reader_password';
-- A long query would take the disk and the processor from the workers' commits.
ALTER ROLE reader SET statement_timeout = '1min';

CREATE DATABASE damstream OWNER damstream ENCODING 'UTF8' TEMPLATE template0;
REVOKE ALL ON DATABASE damstream FROM PUBLIC;
GRANT CONNECT ON DATABASE damstream TO reader;

\connect damstream
ALTER DEFAULT PRIVILEGES FOR ROLE damstream GRANT SELECT ON TABLES TO reader;

-- The dashboards pass names percent-encoded. Grafana's own SQL quoting changes a name that has a double quote in it,
-- and leaves macros in it to be expanded.
CREATE FUNCTION percent_decoded(encoded text) RETURNS text LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
RETURN (
    SELECT convert_from(string_agg(coalesce(decode(part[1], 'hex'), convert_to(part[2], 'UTF8')), '' ORDER BY n), 'UTF8')
    FROM regexp_matches(encoded, '%(..)|([^%]+)', 'g') WITH ORDINALITY AS parts (part, n)
);
