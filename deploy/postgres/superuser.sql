-- The image demands a password for its superuser, and is given the workers'. With none, only a shell in the container
-- can log in as the superuser.
ALTER ROLE CURRENT_USER PASSWORD NULL;
