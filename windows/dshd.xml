<?xml version="1.0"?>
<Task version="1.2" xmlns="http://schemas.microsoft.com/windows/2004/02/mit/task">
  <RegistrationInfo>
    <Description>dshd: conversations and memories of coding agents</Description>
  </RegistrationInfo>
  <Triggers>
    <!-- Without a UserId the task would be for all users, which needs an administrator. -->
    <LogonTrigger>
      <UserId>${user}</UserId>
    </LogonTrigger>
  </Triggers>
  <Principals>
    <Principal id="Author">
      <UserId>${user}</UserId>
      <LogonType>InteractiveToken</LogonType>
      <RunLevel>LeastPrivilege</RunLevel>
    </Principal>
  </Principals>
  <Settings>
    <MultipleInstancesPolicy>IgnoreNew</MultipleInstancesPolicy>
    <DisallowStartIfOnBatteries>false</DisallowStartIfOnBatteries>
    <StopIfGoingOnBatteries>false</StopIfGoingOnBatteries>
    <!-- The default ends a task after 72 hours. -->
    <ExecutionTimeLimit>PT0S</ExecutionTimeLimit>
    <!-- The default is below normal, and commands wait for this process. -->
    <Priority>4</Priority>
    <RestartOnFailure>
      <Interval>PT1M</Interval>
      <Count>3</Count>
    </RestartOnFailure>
  </Settings>
  <Actions Context="Author">
    <Exec>
      <Command>${python}</Command>
      <Arguments>-P -m dshd.daemon ${environment}</Arguments>
    </Exec>
  </Actions>
</Task>
