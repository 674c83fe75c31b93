// Where a finding or an incident of the fleet is shown.

// What lies inside a host is shown in that host's diagram.
export function locate(page, fleet, { part, host, component, scope, place }) {
  if (scope === "host" && !part.startsWith("cable:")) {
    return {
      place: `${host} ${component}`,
      href: page.link({ host, group: null, select: component, job: null }),
    };
  }
  const href = page.link({ host: null, select: part, job: null, group: groupFor(page, fleet, part) });
  const [[lower], title] = [fleet.ends(part), fleet.title(part)];
  return {
    place: lower ? `${lower.name}/${lower.port}` : title === part ? (place ?? title) : title,
    href,
    current: page.address.select === part,
  };
}

/** The group to have open so that a part is in sight. A small fleet is in sight as a whole. */
export function groupFor(page, fleet, id) {
  const owner = fleet.owner(id);
  const group = (fleet.hostsById.get(owner) ?? fleet.switches.get(owner))?.group;
  return fleet.overview.wide && fleet.groups.has(group) ? group : null;
}
