"""JWTs, JWK Sets, the authorization code flow and the allow-listed HTTP client. Independent of FHIR."""
