// Reads FHIR resources as a JSON array, and prints what R4's StructureDefinitions and invariants find in each.
import { readFileSync } from 'node:fs';
import { indexStructureDefinitionBundle, validateResource } from '@medplum/core';
import { readJson } from '@medplum/definitions';

indexStructureDefinitionBundle(readJson('fhir/r4/profiles-types.json'));
indexStructureDefinitionBundle(readJson('fhir/r4/profiles-resources.json'));

function issuesOf(resource) {
  try {
    return validateResource(resource);
  } catch (error) {
    return error.outcome.issue;
  }
}

console.log(JSON.stringify(JSON.parse(readFileSync(0, 'utf8')).map(issuesOf)));
