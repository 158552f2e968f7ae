// A plant's OPC UA server, by node-opcua. Takes its options as JSON in argv, then orders as JSON lines on stdin,
// and answers each on a line that starts with "@".
const { OPCUAServer, OPCUACertificateManager, MessageSecurityMode, SecurityPolicy } = require("node-opcua");
const { DataType, StatusCodes, nodesets, standardUnits } = require("node-opcua");
const readline = require("readline");

const options = JSON.parse(process.argv[2]);
const answer = (value) => console.log("@" + JSON.stringify(value ?? null));

async function main() {
  const server = new OPCUAServer({
    port: options.port,
    nodeset_filename: [nodesets.standard, `${__dirname}/opcua-types.xml`],
    host: "127.0.0.1",
    hostname: "127.0.0.1",
    serverCertificateManager: new OPCUACertificateManager({ rootFolder: `${options.folder}/pki` }),
    userCertificateManager: new OPCUACertificateManager({ rootFolder: `${options.folder}/users` }),
    securityModes: [MessageSecurityMode.None, MessageSecurityMode.Sign, MessageSecurityMode.SignAndEncrypt],
    securityPolicies: [
      SecurityPolicy.None,
      SecurityPolicy.Basic256Sha256,
      SecurityPolicy.Aes128_Sha256_RsaOaep,
      SecurityPolicy.Aes256_Sha256_RsaPss,
    ],
    userManager: { isValidUser: (name, password) => options.users[name] === password },
    serverCapabilities: options.capabilities,
  });
  await server.initialize();
  const space = server.engine.addressSpace;
  const namespace = space.registerNamespace("urn:plant");
  const plant = namespace.addObject({ organizedBy: space.rootFolder.objects, browseName: "Plant" });
  const node = (name) => space.findNode(`ns=${namespace.index};s=${name}`);
  const sessions = () => Object.values(server.engine._sessions);
  const requests = new Set();
  server.on("request", (request) => requests.add(request.constructor.name));

  const orders = {
    set({ values, status = "Good" }) {
      for (const [name, value] of Object.entries(values)) {
        const variable =
          node(name) ??
          namespace.addAnalogDataItem({
            componentOf: plant,
            nodeId: `s=${name}`,
            browseName: name,
            dataType: "Double",
            minimumSamplingInterval: 0,
            engineeringUnits: standardUnits.degree_celsius,
            engineeringUnitsRange: { low: 0, high: 100 },
          });
        variable.setValueFromSource({ dataType: DataType.Double, value }, StatusCodes[status]);
      }
    },
    setMotor({ name, members }) {
      const dataType = space.findDataType("Motor", space.getNamespaceIndex("urn:types"));
      const options = { componentOf: plant, nodeId: `s=${name}`, browseName: name, dataType, minimumSamplingInterval: 0 };
      const value = space.constructExtensionObject(dataType, members);
      (node(name) ?? namespace.addVariable(options)).setValueFromSource({ dataType: DataType.ExtensionObject, value });
    },
    // Makes nodes with node-opcua's own history: a value each `step` ms from `start`, the nth being n % 1000.
    fill({ names, start, step, count }) {
      for (const name of names) {
        const variable = namespace.addVariable({ componentOf: plant, nodeId: `s=${name}`, browseName: name, dataType: "Double" });
        space.installHistoricalDataNode(variable, { maxOnlineValues: count + 1000 });
        for (let n = 0; n < count; n++) {
          const value = { dataType: DataType.Double, value: n % 1000 };
          variable.setValueFromSource(value, StatusCodes.Good, new Date(start + n * step));
        }
      }
    },
    keepHistory: ({ name }) => void space.installHistoricalDataNode(node(name)),
    delete: ({ name }) => void space.deleteNode(node(name)),
    async trust({ certificate, user }) {
      const manager = user ? server.userCertificateManager : server.serverCertificateManager;
      await manager.trustCertificate(Buffer.from(certificate, "base64"));
    },
    requests: () => [...requests],
    sessions: () =>
      sessions().map((session) => ({
        id: session.nodeId.toString(),
        mode: MessageSecurityMode[session.channel.securityMode],
        policy: session.channel.securityPolicy.split("#")[1],
        token: session.userIdentityToken?.constructor.name,
        subscriptions: session.currentSubscriptionCount,
      })),
  };
  await server.start();
  answer("ready");
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const { order, ...rest } = JSON.parse(line);
    answer(await orders[order](rest));
  }
}

main().then(
  () => process.exit(0),
  (error) => (console.error(error), process.exit(1)),
);
