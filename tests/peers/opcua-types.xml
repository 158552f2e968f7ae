<?xml version="1.0" encoding="utf-8"?>
<!-- Structures as a PLC might define them: nested, with an array, text, an enumeration and an optional member. -->
<UANodeSet xmlns="http://opcfoundation.org/UA/2011/03/UANodeSet.xsd">
  <NamespaceUris><Uri>urn:types</Uri></NamespaceUris>
  <Models><Model ModelUri="urn:types"><RequiredModel ModelUri="http://opcfoundation.org/UA/"/></Model></Models>
  <UADataType NodeId="ns=1;i=1" BrowseName="1:Mode">
    <DisplayName>Mode</DisplayName>
    <References><Reference ReferenceType="i=45" IsForward="false">i=29</Reference></References>
    <Definition Name="1:Mode"><Field Name="Off" Value="0"/><Field Name="Auto" Value="4"/></Definition>
  </UADataType>
  <UADataType NodeId="ns=1;i=2" BrowseName="1:Phase">
    <DisplayName>Phase</DisplayName>
    <References>
      <Reference ReferenceType="i=45" IsForward="false">i=22</Reference>
      <Reference ReferenceType="i=38">ns=1;i=12</Reference>
    </References>
    <Definition Name="1:Phase"><Field Name="Tripped" DataType="i=1"/><Field Name="Amps" DataType="i=10"/></Definition>
  </UADataType>
  <UADataType NodeId="ns=1;i=3" BrowseName="1:Motor">
    <DisplayName>Motor</DisplayName>
    <References>
      <Reference ReferenceType="i=45" IsForward="false">i=22</Reference>
      <Reference ReferenceType="i=38">ns=1;i=13</Reference>
    </References>
    <Definition Name="1:Motor">
      <Field Name="Name" DataType="i=12"/>
      <Field Name="Mode" DataType="ns=1;i=1"/>
      <Field Name="Torque" DataType="i=11" IsOptional="true"/>
      <Field Name="Phases" DataType="ns=1;i=2" ValueRank="1"/>
      <Field Name="RunUp" DataType="i=290"/>
      <Field Name="Speed" DataType="i=4"/>
    </Definition>
  </UADataType>
  <UAObject NodeId="ns=1;i=12" BrowseName="Default Binary" SymbolicName="DefaultBinary">
    <DisplayName>Default Binary</DisplayName>
    <References><Reference ReferenceType="i=40">i=76</Reference></References>
  </UAObject>
  <UAObject NodeId="ns=1;i=13" BrowseName="Default Binary" SymbolicName="DefaultBinary">
    <DisplayName>Default Binary</DisplayName>
    <References><Reference ReferenceType="i=40">i=76</Reference></References>
  </UAObject>
</UANodeSet>
